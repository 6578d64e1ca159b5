"""Who is calling, and which runs they may name.

`authenticate` is a stub, to be replaced with your sessions or your identity provider. The rest is access control.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from loopbook import Journal


@dataclass(frozen=True)
class Account:
    """`tenant` and `name` are parts of run ids, and must not contain a period."""

    tenant: str
    name: str
    is_manager: bool = False

    @property
    def scope(self) -> dict[str, str]:
        """The metadata filter that selects the runs of this account's tenant."""
        return {"tenant": self.tenant}


ACCOUNTS_BY_TOKEN = json.loads(Path(os.environ["ACCOUNTS_FILE"]).read_text(encoding="utf-8"))


async def authenticate(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Account:
    if bearer.credentials not in ACCOUNTS_BY_TOKEN:
        raise HTTPException(401, "Unknown bearer token.")
    return Account(**ACCOUNTS_BY_TOKEN[bearer.credentials])


Caller = Annotated[Account, Depends(authenticate)]


async def build_customer_metadata(caller: Caller) -> dict[str, str]:
    return {"tenant": caller.tenant, "user": caller.name}


async def build_run_id(chat: str, caller: Caller) -> str:
    """The id contains the caller's identity, so no value of `chat` names another customer's run."""
    return f"{caller.tenant}.{caller.name}.{chat}"


Customer = Annotated[dict[str, str], Depends(build_customer_metadata)]
ChatId = Annotated[str, Depends(build_run_id)]


async def require_run(run_id: ChatId) -> str:
    """Raise `NotFound` before a streaming response has sent its status."""
    return (await Journal().arun(run_id)).id


async def require_manager(caller: Caller) -> Account:
    if not caller.is_manager:
        raise HTTPException(403, "This route requires a manager's token.")
    return caller


ExistingChatId = Annotated[str, Depends(require_run)]
Manager = Annotated[Account, Depends(require_manager)]


async def authorize_approval(approval: str, manager: Manager) -> str:
    """The id of a pending item starts with the id of its run."""
    if not approval.startswith(f"{manager.tenant}."):
        raise HTTPException(404, "This tenant has no such approval.")
    return approval


ApprovalId = Annotated[str, Depends(authorize_approval)]
