"""`python -m tilejit.hwinfo`: everything that the package finds, as tables or as JSON."""

import argparse
import json
from dataclasses import asdict, dataclass

from . import cache_params, core_caches, cpu_name, features, jit_features, read_topology, target_features, usable_cpus
from .cpu_features import CpuFeatures, feature_table
from .display import Table, Tabular


@dataclass(frozen=True)
class _Report(Tabular):
    host: CpuFeatures
    jit: CpuFeatures
    target: CpuFeatures

    def tables(self) -> list[Table]:
        return [
            Table("CPU", ("name", "architecture", "usable CPUs"), [(cpu_name(), self.host.arch, usable_cpus())]),
            *read_topology().tables(),
            *cache_params().tables(),
            *core_caches().tables(),
            feature_table(self.host.arch, {"CPU": self.host, "Numba": self.jit, "kernels": self.target}),
        ]

    def to_json(self) -> str:
        report = {
            "cpu_name": cpu_name(),
            "arch": self.host.arch,
            "usable_cpus": usable_cpus(),
            "features": self.host.names,
            "jit_features": self.jit.names,
            "target_features": self.target.names,
            "cache_params": asdict(cache_params()),
            "core_caches": asdict(core_caches()),
            "topology": asdict(read_topology()),
        }
        return json.dumps(report, indent=2, default=sorted)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tilejit.hwinfo", description="Show this CPU's caches and features, and which ones kernels use."
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with sizes in bytes")
    arguments = parser.parse_args()
    try:
        report = _Report(features(), jit_features(), target_features())
    except ValueError as error:
        parser.error(str(error))
    print(report.to_json() if arguments.json else report)


if __name__ == "__main__":
    main()
