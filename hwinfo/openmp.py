"""With OMP_PROC_BIND, loading an OpenMP library such as PyTorch's pins the main thread to one core."""

import ctypes
import os

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


def _places(library: ctypes.CDLL) -> list[set[int]]:
    places = []
    for place in range(library.omp_get_num_places() if hasattr(library, "omp_get_num_places") else 0):
        cpus = (ctypes.c_int * library.omp_get_place_num_procs(place))()
        library.omp_get_place_proc_ids(place, cpus)
        places.append(set(cpus))
    return places


def before_binding(mask: set[int]) -> set[int]:
    """All of OpenMP's CPUs if `mask` is the place to which it binds the main thread, and otherwise `mask`."""
    if any(map(os.environ.get, _BINDING_VARIABLES)):
        from threadpoolctl import ThreadpoolController

        for controller in ThreadpoolController().select(user_api="openmp").lib_controllers:
            places = _places(controller.dynlib)
            if places and places[0] == mask:
                return mask.union(*places)
    return mask
