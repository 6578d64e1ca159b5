"""Copy the latest release of each library of the web page into the package: python scripts/update_web_libraries.py

It needs npm. Each library becomes one ES module with a default export. The module starts with the versions and
licenses of the packages in it, so that an exported run includes them too.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "src/loopbook/views/web/static/vendor"
SOURCE_MAP_COMMENT = re.compile(r"^//# sourceMappingURL=.*$", re.MULTILINE)


class Library(NamedTuple):
    package: str
    path: str
    bundled_packages: tuple[str, ...] = ()
    is_commonjs: bool = False


LIBRARIES = {
    "anser.js": Library("anser", "lib/index.js", is_commonjs=True),
    "highlight.js": Library("@highlightjs/cdn-assets", "es/highlight.min.js"),
    "markdown-it.js": Library(
        "markdown-it",
        "dist/browser/markdown-it.esm.min.mjs",
        ("entities", "linkify-it", "mdurl", "punycode.js", "uc.micro"),
    ),
}


def format_license_comment(package_directory: Path) -> str:
    manifest = json.loads((package_directory / "package.json").read_text(encoding="utf-8"))
    [license_path] = package_directory.glob("LICENSE*")
    return f"/*! {manifest['name']} {manifest['version']}\n\n{license_path.read_text(encoding='utf-8').strip()}\n*/\n"


def build_module(library: Library, modules_directory: Path) -> str:
    packages = (library.package, *library.bundled_packages)
    licenses = "".join(format_license_comment(modules_directory / package) for package in packages)
    code = (modules_directory / library.package / library.path).read_text(encoding="utf-8")
    code = SOURCE_MAP_COMMENT.sub("", code).strip()
    if library.is_commonjs:
        code = f"const module = {{}};\n{code}\nconst library = module.exports;\nexport {{ library as default }};"
    return f"{licenses}{code}\n"


def main() -> None:
    packages = [f"{library.package}@latest" for library in LIBRARIES.values()]
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(
            ["npm", "install", "--ignore-scripts", "--no-audit", "--prefix", directory, *packages], check=True
        )
        for filename, library in LIBRARIES.items():
            module = build_module(library, Path(directory, "node_modules"))
            (OUTPUT_DIRECTORY / filename).write_text(module, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
