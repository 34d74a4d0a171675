"""Generated cases against NumPy. differential.py runs the same generator for longer."""

import pytest
from harness import generated

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("kind", range(130))
def test_generated_cases_match_the_reference(kind):
    for seed in generated.seeds(kind * generated.SEEDS_PER_KIND, 12):
        generated.check(seed)
