"""Decide whether a dataset's actions are targets or deltas, where its source does not say."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from robomme_data.core.actions import infer_action_type
from robomme_data.core.episode import Schema, Tables
from robomme_data.core.spacing import pick_at_most
from robomme_data.pipeline.conversion.plan import Plan

_MAX_EPISODES = 32  # More episodes hardly change a correlation, and a large dataset would not fit in memory.


def settle_action_type(plan: Plan, table_loaders: Sequence[Callable[[], Tables]]) -> Schema:
    """Return the plan's schema with the action type of its source, else of the flag, else of its numbers.

    Args:
        plan: The dataset.
        table_loaders: For each episode, a function that returns its states and actions.
    """
    if plan.schema.action_type != "unknown":
        return plan.schema
    episodes = (load_tables() for load_tables in pick_at_most(table_loaders, _MAX_EPISODES))
    return replace(plan.schema, action_type=plan.options.action_type or infer_action_type(episodes))
