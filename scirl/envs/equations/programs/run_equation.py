"""Fits an equation or predicts with it, depending on the files in the call's folder.

To fit: equation.py, inputs.npy and targets.npy. To predict: equation.py, inputs.npy and params.npy.
Either way result.bin gets the parameters and then the predictions, as little-endian doubles.
"""

import os
import sys
import traceback
import warnings
from collections.abc import Callable

import numpy as np

PARAMETER_COUNT = 10
STARTS = 8
EVALUATIONS_PER_START = 400
EXACT_FIT = 1e-20
"""An NMSE at which further starts cannot help."""
BAD_EQUATION = 3
"""The exit status for an error that is certainly the equation's."""

Model = Callable[[np.ndarray], np.ndarray]


def load_model(inputs: np.ndarray) -> Model:
    namespace = {"np": np, "__name__": "equation"}
    with open("equation.py", "rb") as source:
        code = compile(source.read(), "equation.py", "exec")
    try:
        exec(code, namespace)
    except NameError:
        if "equation" not in namespace:  # after the definition it is an example of use, on data that is not there
            raise
    equation = namespace.get("equation")
    if not callable(equation):
        raise NameError("the source defines no function named equation")

    def model(params: np.ndarray) -> np.ndarray:
        # Copies, since an equation may well modify its arguments in place.
        output = np.asarray(equation(*inputs.T.copy(), params.copy()))
        if output.dtype.kind not in "biufc" or output.size not in (1, len(inputs)):
            raise ValueError(f"equation must return one number per row, not {output.dtype} of shape {output.shape}")
        if output.dtype.kind == "c":
            output = np.where(output.imag == 0, output.real, np.nan)
        return np.broadcast_to(output.astype(float).ravel(), len(inputs))

    return model


def fit(model: Model, targets: np.ndarray) -> np.ndarray:
    """Least squares over the parameters in use; the others stay at 1. The budget counts evaluations, not time."""
    random = np.random.default_rng(0)
    ones = np.ones(PARAMETER_COUNT)
    used = parameters_in_use(model, random)
    if not used:
        return ones

    def complete(values: np.ndarray) -> np.ndarray:
        params = ones.copy()
        params[used] = values
        return params

    def reduced(values: np.ndarray) -> np.ndarray:
        return model(complete(values))

    solution = solve_if_linear(reduced, len(used), targets, random)
    return complete(search(reduced, len(used), targets, random) if solution is None else solution)


def parameters_in_use(model: Model, random: np.random.Generator) -> list[int]:
    """A parameter is in use if moving it changes a prediction."""
    used: set[int] = set()
    for point in (np.ones(PARAMETER_COUNT), random.uniform(0.1, 0.9, PARAMETER_COUNT)):
        reference = model(point)
        for index in set(range(PARAMETER_COUNT)) - used:
            moved = point.copy()
            moved[index] = -0.37 if point[index] == 1 else 1.9 * point[index]
            try:
                unchanged = np.array_equal(model(moved), reference, equal_nan=True)
            except (ArithmeticError, ValueError):
                unchanged = False
            if not unchanged or not np.isfinite(reference).any():
                used.add(index)
    return sorted(used)


def solve_if_linear(model: Model, count: int, targets: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
    try:
        offset = model(np.zeros(count))
        basis = np.column_stack([model(unit) - offset for unit in np.eye(count)])
        probe = random.uniform(0.5, 2, count) * (-1) ** np.arange(1, count + 1)
        probed = [model(sign * probe) - offset - sign * basis @ probe for sign in (1, -1)]
    except (ArithmeticError, ValueError):
        return None
    scales = np.max(np.abs(basis), axis=0)
    if not np.all((scales > 0) & np.isfinite(scales)) or not np.max(np.abs(probed)) <= 1e-10 * scales.min():
        return None
    return np.linalg.lstsq(basis / scales, targets - offset, rcond=None)[0] / scales


def search(model: Model, count: int, targets: np.ndarray, random: np.random.Generator) -> np.ndarray:
    from scipy.optimize import least_squares

    scale = np.std(targets) or 1.0

    def residuals(values: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num((model(values) - targets) / scale, nan=1e30), -1e30, 1e30)

    best, lowest = np.ones(count), np.inf
    for attempt in range(STARTS):
        signs = random.choice([-1, 1], count) if attempt % 2 == 0 else 1
        start = signs * 10 ** random.uniform(-2, 1, count) if attempt else np.ones(count)
        try:
            found = least_squares(
                residuals,
                start,
                method="lm" if len(targets) >= count else "trf",
                x_scale="jac",
                max_nfev=EVALUATIONS_PER_START // (count + 1),
            )
        except (ArithmeticError, ValueError):
            continue
        if found.cost < lowest and np.isfinite(found.x).all():
            best, lowest = found.x, found.cost
        if lowest < EXACT_FIT * len(targets):
            break
    return best


def main() -> None:
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    try:
        model = load_model(np.load("inputs.npy"))
        params = fit(model, np.load("targets.npy")) if os.path.exists("targets.npy") else np.load("params.npy")
        numbers = np.concatenate([params, model(params)]).astype("<f8")
        with open("result.partial", "wb") as file:  # so that a full disk leaves no result, not a short one
            file.write(numbers.tobytes())
        os.rename("result.partial", "result.bin")
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "equation.py"]
        where = f" (line {frames[-1].lineno})" if frames else ""
        print(f"{type(error).__name__}: {error}{where}", file=sys.stderr)
        sys.exit(1 if isinstance(error, OSError | MemoryError | ImportError) else BAD_EQUATION)


if __name__ == "__main__":
    main()
