"""The state that all measurements of one job share."""

from dataclasses import dataclass

from parefront.measure.config import BenchmarkConfig
from parefront.measure.engine_manager import EngineManager
from parefront.measure.metrics.quality_evaluator import QualityEvaluator
from parefront.measure.plan import EvaluationPlan
from parefront.measure.provenance import get_provenance
from parefront.measure.timer import LatencyTimer
from parefront.models.workload import Workload
from parefront.results.conditions import Conditions
from parefront.results.records import Rates, Record


@dataclass(frozen=True)
class MeasurementContext:
    workload: Workload
    config: BenchmarkConfig
    conditions: Conditions
    engines: EngineManager
    timer: LatencyTimer
    quality_evaluator: QualityEvaluator

    def create_record(self, name: str, plan: EvaluationPlan) -> Record:
        """Return a record that has no measurements yet."""
        rates = self.config.model_dump(include={"price", "watts"}, exclude_none=True)
        return Record(
            name=name,
            conditions=self.conditions,
            provenance=get_provenance(self.workload, plan.job),
            split=plan.split,
            rates=Rates.model_validate(rates),
        )
