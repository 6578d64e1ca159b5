"""Token estimates without a tokenizer. `ContextWindow` corrects them with the provider's counts."""

from .messages import Message

BYTES_PER_TOKEN = 3.6
TOKENS_PER_MESSAGE = 8
TOKENS_PER_IMAGE = 1_600
PDF_BYTES_PER_TOKEN = 40


def estimate_text_tokens(text: str) -> float:
    byte_count = len(text) if text.isascii() else len(text.encode())
    return byte_count / BYTES_PER_TOKEN


def estimate_tokens(message: Message) -> float:
    tokens = TOKENS_PER_MESSAGE + estimate_text_tokens(message.text)
    if message.reasoning:
        tokens += estimate_text_tokens(message.reasoning)
    for call in message.calls:
        tokens += TOKENS_PER_MESSAGE + estimate_text_tokens(call.arguments)
    for media in message.media:
        pdf_tokens = len(media.data) / PDF_BYTES_PER_TOKEN if media.type == "application/pdf" else 0
        tokens += max(TOKENS_PER_IMAGE, pdf_tokens)
    return tokens
