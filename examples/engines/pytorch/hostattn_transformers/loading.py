"""Refuses, as it is built, a model that would accept hostattn and never call it."""

import sys
from collections.abc import Collection
from typing import Any

from transformers import PreTrainedModel


def refuse_models_that_bypass(implementations: Collection[str]) -> None:
    """transformers accepts a registered name for every model, and has no hook for this, so its check is wrapped."""
    original = PreTrainedModel.get_correct_attn_implementation

    def checked(model: Any, *arguments: Any, **keywords: Any) -> Any:
        implementation = original(model, *arguments, **keywords)
        if implementation not in implementations:
            return implementation
        name = type(model).__name__

        def refuse(*_: object, **__: object) -> None:
            raise ValueError(
                f"hostattn: {name} has attention code of its own, which does not go through AttentionInterface. "
                'Load it, or that part of a larger model, with attn_implementation="eager".'
            )

        scope = vars(sys.modules[type(model).__module__])
        # transformers judges by a class's source file, which a notebook lacks.
        if "__file__" in scope and "ALL_ATTENTION_FUNCTIONS" not in scope and not model._can_set_attn_implementation():
            refuse()
        # Some layers are chosen from a table of classes by implementation, which would raise a bare KeyError.
        for table in scope.values():
            if isinstance(table, dict) and isinstance(table.get("eager"), type):
                table[implementation] = refuse
        return implementation

    PreTrainedModel.get_correct_attn_implementation = checked
