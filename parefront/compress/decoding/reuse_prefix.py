"""The method `reuse_prefix`."""

from parefront.compress.draft import Draft
from parefront.compress.features import PrefixReuse
from parefront.compress.method import Method
from parefront.compress.method_config import Phase
from parefront.compress.no_effect import create_no_effect_error
from parefront.models.language.generator import TextGenerator
from parefront.models.workload import Workload


class ReusePrefix(Method):
    """Keep the KV cache of the previous prompt, and prefill only the tokens after the shared prefix.

    It is effective at batch size 1, where prompts start with the same long instructions or document.
    """

    method: str = "reuse_prefix"

    phase = Phase.FEATURES
    family = "caching"
    requires = TextGenerator
    is_repeatable = False
    is_replayed = True
    preserves_output = True

    def check(self, draft: Draft) -> None:
        draft.check_feature(PrefixReuse)

    def check_measurable(self, workload: Workload) -> None:
        shared_prefix = workload.config.shared_prefix or 0
        if not shared_prefix or workload.batch_size > 1:
            raise create_no_effect_error(
                f"a workload with batch_size={workload.batch_size} and shared_prefix={shared_prefix} "
                "has no prefix to reuse",
                "Measure at batch size 1, with --shared-prefix TOKENS.",
            )

    def apply(self, draft: Draft) -> None:
        draft.add_feature(PrefixReuse())
