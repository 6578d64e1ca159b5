"""Joins the modules and the stylesheets in static/, so that the page needs no build step and few requests."""

import re
from importlib.resources import files

# The page's modules use only these two forms: named imports, and `export` before a function or constant.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|const) (\w+))", re.MULTILINE)
# A library is imported dynamically, and has only a default export.
_LIBRARY_IMPORT = re.compile(r'import\("\./(vendor/[\w-]+\.js)"\)')
_DEFAULT_EXPORT = re.compile(r"export ?\{ ?([\w$]+) as default ?\};\s*\Z")
_STYLE_IMPORT = re.compile(r'^@import "(\w+\.css)";$', re.MULTILINE)


def bundle_script(entry_module: str) -> str:
    """Concatenate the modules in dependency order, each wrapped in a function that returns its exports."""
    wrapped_modules: dict[str, str] = {}

    def add_module(name: str) -> None:
        if name in wrapped_modules:
            return
        code = _read_static_file(f"{name}.js")
        for _, dependency in _IMPORT.findall(code):
            add_module(dependency)
        exported_names = ", ".join(exported_name for _, exported_name in _EXPORT.findall(code))
        code = _IMPORT.sub(r"const \1 = $\2;", code)
        code = _EXPORT.sub(r"\1", code)
        wrapped_modules[name] = f"const ${name} = (() => {{\n{code}return {{ {exported_names} }};\n}})();\n"

    add_module(entry_module)
    return "".join(wrapped_modules.values())


def inline_libraries(script: str) -> str:
    """Replace each dynamic import in `script` with the code of that library."""
    return _LIBRARY_IMPORT.sub(lambda match: _inline_library(match[1]), script)


def _inline_library(path: str) -> str:
    """Return an expression that evaluates the library as `import()` would."""
    code = _DEFAULT_EXPORT.sub(r"return { default: \1 };", _read_static_file(path))
    # These would end or escape the script element. They occur only in strings and regular expressions.
    code = code.replace("<!--", r"<!\x2d-").replace("</script", r"<\/script")
    return f"(async () => {{\n{code}\n}})()"


def bundle_stylesheet(name: str) -> str:
    return _STYLE_IMPORT.sub(lambda match: bundle_stylesheet(match[1]), _read_static_file(name))


def _read_static_file(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")
