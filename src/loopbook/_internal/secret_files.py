"""Recognizes secret files by name or by content."""

import re

_DATA_EXTENSION = r"(json|ya?ml|toml|ini|cfg|conf|txt|xml|csv|properties|env)"
_SECRET_ENTRY = re.compile(r"\.(git|hg|svn|ssh|gnupg|aws|azure|kube|docker|secrets?|password-store)", re.IGNORECASE)
_SECRET_FILE = re.compile(
    rf"""(
      \.env([._-].*)? | .*\.env(\.(local|dev|development|test|staging|prod|production))? | \.envrc(\..*)?
    | \.flaskenv | \.dev\.vars
    | id_(rsa|dsa|ecdsa|ed25519)([_-][^.]*)?
    | .*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|secrets?|tfvars|tfvars\.json|tfstate)
    | [._]netrc | \.(npmrc|pypirc|pgpass|my\.cnf|htpasswd|git-credentials|dockercfg|s3cfg|boto|vault-token)
    | \.\w+_history | kubeconfig | \.?(auth|token)\.json
    | (.*[._-])?(secrets?|credentials?|api[_-]?keys?)(\.\w+)?\.{_DATA_EXTENSION} | \.?(secrets?|credentials)
    | (client[_-]secret|service[_-]?account).*\.json
    )(~|\.(bak|backup|old|orig|save|swp))?""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_TEMPLATE = re.compile(r".*[._-](example|sample|template|dist)(\.\w+)?|(example|sample|template)\.env", re.IGNORECASE)
_SECRETS_DIRECTORY = re.compile(r"secrets?|credentials", re.IGNORECASE)
_DATA_FILE = re.compile(rf"[^.]+|.*\.{_DATA_EXTENSION}", re.IGNORECASE)
# The key body is required, because source code may contain the header alone.
_PRIVATE_KEY = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----.{0,200}?[A-Za-z0-9+/]{60}", re.DOTALL)


def has_secret_name(name: str, parent_name: str, is_directory: bool) -> bool:
    """A directory named `secrets` may be a package, so only the data files in it are secret."""
    if _SECRET_ENTRY.fullmatch(name):
        return True
    if is_directory:
        return name.lower() in (".env", ".envs")
    is_secret_data = _SECRETS_DIRECTORY.fullmatch(parent_name) and _DATA_FILE.fullmatch(name)
    return bool(is_secret_data or _SECRET_FILE.fullmatch(name)) and not _TEMPLATE.fullmatch(name)


def contains_private_key(data: bytes) -> bool:
    return b"PRIVATE KEY" in data and bool(_PRIVATE_KEY.search(data))
