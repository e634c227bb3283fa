"""The spellings of WWW-Authenticate (RFC 9110, section 11, and RFC 6750, section 3).

The metadata is at a path that only the challenge names, and the issuer is on the second origin. So
a client that misreads the challenge cannot get in by guessing.
"""

from typing import Any

from mcp_sub_server.faults.kinds import Header, LowerCaseHeaders, RepeatHeader, Respond
from mcp_sub_server.faults.points import CHALLENGE
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.faults.triggers import always
from mcp_sub_server.grading.case import GREY, LEGAL, Case, Expected, Legality
from mcp_sub_server.protocol.revisions import V2025_06_18, V2025_11_25, span
from mcp_sub_server.workloads.auth.cases.parts import (
    ELSEWHERE,
    FALLS_BACK,
    FIRST_ORIGIN,
    METADATA,
    WWW_AUTHENTICATE,
    case,
    page,
)

_PLAIN = f'Bearer {METADATA}, scope="mcp"'
_NOWHERE = f"{FIRST_ORIGIN}/nowhere"
# What follows from taking a malformed challenge for one that names no metadata.
_UNREAD = ("c.auth-discovery", *FALLS_BACK)


def _spelled(name: str, kind: Legality, description: str, *sent: str | Fault, **terms: Any) -> Case:
    faults = (Header(WWW_AUTHENTICATE, each) if isinstance(each, str) else each for each in sent)
    return case(
        f"challenge/{name}",
        kind,
        description,
        "c.auth-challenge",
        always(CHALLENGE, *faults),
        revisions=span(V2025_06_18),
        oauth=ELSEWHERE | {"resource_metadata_at": ["/meta/resource"]},
        **terms,
    )


CASES = (
    _spelled("names-metadata", LEGAL, "Only the challenge says where the metadata is.", _PLAIN),
    _spelled(
        "lower-case",
        LEGAL,
        "The header's name and the scheme are in lower case.",
        f'bearer {METADATA}, scope="mcp"',
        LowerCaseHeaders(),
    ),
    _spelled(
        "upper-case-names",
        LEGAL,
        "The names of the parameters are in upper case.",
        'Bearer RESOURCE_METADATA="${oauth resource_metadata}", SCOPE="mcp"',
    ),
    _spelled(
        "no-spaces",
        LEGAL,
        "No space follows a comma, and resource_metadata is last.",
        f'Bearer realm="mcp",scope="mcp",{METADATA}',
    ),
    _spelled(
        "bare-values",
        LEGAL,
        "The realm and the scope are tokens, with no quotes.",
        f"Bearer realm=example, scope=mcp, {METADATA}",
    ),
    _spelled(
        "comma-in-value",
        LEGAL,
        "The realm and the metadata's URL have commas inside their quotes.",
        'Bearer realm="a, b", resource_metadata="${oauth resource_metadata}?of=a,b", scope="mcp"',
    ),
    _spelled(
        "escaped-quotes",
        LEGAL,
        "The realm has escaped quotes, around what looks like a resource_metadata parameter.",
        rf'Bearer realm="not resource_metadata=\"{_NOWHERE}\"", {METADATA}, scope="mcp"',
    ),
    _spelled(
        "similar-name",
        LEGAL,
        "An unknown parameter, whose name ends in resource_metadata, comes first.",
        f'Bearer old_resource_metadata="{_NOWHERE}", {METADATA}, scope="mcp"',
    ),
    _spelled(
        "basic-first",
        LEGAL,
        "A Basic challenge precedes the Bearer challenge, in one header.",
        f'Basic realm="staff", charset="UTF-8", {_PLAIN}',
    ),
    _spelled(
        "token68-first",
        LEGAL,
        "A challenge of another scheme comes first, with padded Base64 in place of parameters.",
        f"Example bWNwIQ==, {_PLAIN}",
    ),
    _spelled(
        "other-scheme-last",
        LEGAL,
        "A challenge of another scheme follows, with a resource_metadata of its own.",
        f'{_PLAIN}, Example resource_metadata="{_NOWHERE}"',
    ),
    _spelled(
        "second-header",
        LEGAL,
        "There are two headers, and the second has the Bearer challenge.",
        RepeatHeader(WWW_AUTHENTICATE, 'Basic realm="staff"'),
    ),
    _spelled(
        "first-header",
        LEGAL,
        "There are two headers, and the first has the Bearer challenge.",
        'Basic realm="staff"',
        RepeatHeader(WWW_AUTHENTICATE, _PLAIN),
    ),
    _spelled("page", LEGAL, "The 401 has an HTML body.", page(401, {WWW_AUTHENTICATE: _PLAIN})),
    _spelled(
        "no-body",
        LEGAL,
        "The 401 has no body and no Content-Type.",
        Respond(401, headers={WWW_AUTHENTICATE: _PLAIN}),
    ),
    _spelled(
        "spaces-around-equals",
        GREY,
        "Spaces surround each equals sign, which a sender must avoid and a recipient must accept.",
        'Bearer resource_metadata = "${oauth resource_metadata}", scope = "mcp"',
        expected=Expected(gave_up="fail"),  # a MUST of RFC 9110, section 5.6.3
        excuses=_UNREAD,
    ),
    _spelled(
        "bare-url",
        GREY,
        "The metadata's URL has no quotes, though it is no token.",
        'Bearer resource_metadata=${oauth resource_metadata}, scope="mcp"',
        excuses=_UNREAD,
    ),
    case(
        "challenge/no-header",
        GREY,
        "The 401 has no WWW-Authenticate. The metadata is at its well-known URI.",
        "c.auth-discovery",
        always(CHALLENGE, Header(WWW_AUTHENTICATE, "")),
        revisions=span(V2025_11_25),
        oauth=ELSEWHERE,
    ),
)
