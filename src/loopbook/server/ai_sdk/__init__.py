"""The UI message stream protocol of the Vercel AI SDK, version 1."""
