"""The colors and labels that the terminal views share."""

from click import style

PENDING_LABELS = {
    "approval": "needs approval",
    "question": "needs an answer",
    "in_doubt": "is in doubt",
    "deferred": "waits for its result",
}
_STATUS_COLORS = {"done": "green", "running": "cyan", "queued": "cyan", "failed": "red", "interrupted": "red"}


def get_status_color(status: str) -> str:
    return _STATUS_COLORS.get(status, "yellow")


def style_status(status: str) -> str:
    return style(status, fg=get_status_color(status))


def style_dim(text: str) -> str:
    return style(text, dim=True)
