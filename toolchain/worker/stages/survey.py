"""Judge the quantized graph on all samples, where the file will run on only a few."""

from toolchain.protocol.jobs import CompareJob
from toolchain.protocol.results import SurveyResult
from toolchain.worker.process.context import Context
from toolchain.worker.stages.compare import compared


def run(job: CompareJob, context: Context) -> SurveyResult:
    result, _, worst = compared(job, context)
    return SurveyResult(**result, worst=[sample for _, sample in worst])
