"""Writes skills and project files for tests."""


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_skill(directory, name, body="Do it well.", fields=""):
    """Return the directory of the new skill `name`."""
    text = f"---\nname: {name}\ndescription: About {name}.\n{fields}---\n\n{body}\n"
    return write_file(directory / name / "SKILL.md", text).parent


def get_prompt_text(request):
    return "\n".join(message["content"] or "" for message in request["messages"])
