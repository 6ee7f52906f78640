from scirl_titration import make_task

from scirl.evaluation.contract import Case, assert_contract


def test_contract():
    task = make_task(seed=0, index=0)
    ml = task.payload["ml"]
    assert_contract(Case(task, truth=f"{ml} mL", secrets=[ml], wrong=[f"{ml + 1} mL"]))
