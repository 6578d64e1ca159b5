"""How requests are authenticated: with an API key, or with a cloud's default credentials."""
