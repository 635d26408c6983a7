"""The problems that component models find in their own estimates."""

from mixzoo.inference.standard_errors.scores import evaluate_params, get_block_result
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import HasDiagnostics
from mixzoo.models.parameters.batch import ParameterBatch


def diagnose_fit(problem: WeightedData, param_batch: ParameterBatch) -> tuple[tuple[int | None, str], ...]:
    models = {index: model for index, model in enumerate(problem.blocks.models) if isinstance(model, HasDiagnostics)}
    if not models:
        return ()
    evaluation = evaluate_params(problem, param_batch)
    return tuple(
        finding
        for index, model in models.items()
        for finding in model.diagnose_fit(get_block_result(problem, index, evaluation))
    )
