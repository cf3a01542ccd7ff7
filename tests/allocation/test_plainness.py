from radon.complexity import add_inner_blocks, cc_visit
from radon.visitors import Function

from tests.support.agent import ROOT


def test_no_function_that_decides_a_bill_has_a_cyclomatic_complexity_over_12():
    """By radon's count, in which each `and`, `or` and comprehension is a branch too."""
    complexity = {
        f"{path.name}:{block.fullname}": block.complexity
        for path in (ROOT / "otel_dra/allocation").rglob("*.py")
        for block in add_inner_blocks(cc_visit(path.read_text()))
        if isinstance(block, Function)
    }
    assert len(complexity) > 100
    assert {name: branches for name, branches in complexity.items() if branches > 12} == {}
