"""Maps `Model(reasoning_effort=...)` to the thinking settings of Claude and Gemini.

Only earlier models are listed. A model that is not listed gets the vendor's current form.
"""

import re

from .base import Json, ReasoningEffort

THINKING_BUDGETS = {"none": 0, "minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_384}
MAX_THINKING_BUDGET = 24_576  # for the efforts above "high"
MIN_CLAUDE_THINKING_BUDGET = 1_024
MIN_GEMINI_PRO_THINKING_BUDGET = 128
CLAUDE_BUDGET_PATTERN = re.compile(r"claude-(3|[a-z]+-4(?![-.][6-9]))")  # up to 4.5
CLAUDE_WITHOUT_XHIGH_PATTERN = re.compile(r"claude-[a-z]+-4[-.]6")
GEMINI_MINIMAL_LEVEL_PATTERN = re.compile(r"gemini-3(\.[1-5])?-flash")


def build_claude_thinking(model_name: str, effort: ReasoningEffort, max_tokens: int) -> Json | None:
    """Return the `thinking` field, or None to omit it. The newest models reject a field that disables thinking."""
    if effort == "none":
        return None
    if not CLAUDE_BUDGET_PATTERN.search(model_name):
        return {"type": "adaptive"}
    if max_tokens <= MIN_CLAUDE_THINKING_BUDGET:  # the budget must be below `max_tokens`
        return None
    budget = min(THINKING_BUDGETS.get(effort, MAX_THINKING_BUDGET), max_tokens * 3 // 4)
    return {"type": "enabled", "budget_tokens": max(budget, MIN_CLAUDE_THINKING_BUDGET)}


def build_claude_output_config(model_name: str, effort: ReasoningEffort) -> Json:
    if CLAUDE_BUDGET_PATTERN.search(model_name):
        return {}
    if effort in ("none", "minimal"):
        return {"effort": "low"}
    if effort == "xhigh" and CLAUDE_WITHOUT_XHIGH_PATTERN.search(model_name):
        return {"effort": "high"}
    return {"effort": effort}


def build_gemini_thinking_config(model_name: str, effort: ReasoningEffort) -> Json:
    if "gemini-2" in model_name:
        minimum = MIN_GEMINI_PRO_THINKING_BUDGET if "-pro" in model_name else 0
        return {"thinkingBudget": max(THINKING_BUDGETS.get(effort, MAX_THINKING_BUDGET), minimum)}
    if effort in ("none", "minimal"):
        return {"thinkingLevel": "MINIMAL" if GEMINI_MINIMAL_LEVEL_PATTERN.search(model_name) else "LOW"}
    if effort in ("xhigh", "max"):
        return {"thinkingLevel": "HIGH" if "gemini-3" in model_name else "XHIGH"}
    return {"thinkingLevel": effort.upper()}
