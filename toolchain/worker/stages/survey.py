"""Judge the quantized graph on all samples, where the file will run on only a few."""

from toolchain.protocol.jobs import CompareJob
from toolchain.protocol.results import SurveyResult
from toolchain.worker.process.context import Context
from toolchain.worker.stages.compare import compared
from toolchain.worker.stages.set_up import set_up_torch


def run(job: CompareJob, context: Context) -> SurveyResult:
    set_up_torch()
    result, _, worst = compared(job, context)
    return SurveyResult(**result, worst=[sample for _, sample in worst])
