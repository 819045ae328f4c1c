"""The routes under /v1, which make a team look like one model to an OpenAI client."""
