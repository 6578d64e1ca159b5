"""A multi-tenant support chat on FastAPI. See docs/guides/support-chat.md."""
