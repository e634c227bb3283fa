import pytest

from mcp_sub_server.protocol import revisions
from tests.support.official import REVISIONS, official

# A column of the table -> where the official schema shows it.
SIGNS = {
    "modern": "DiscoverRequest",
    "batches": "JSONRPCBatchRequest",
    "audio": "AudioContent",
    "tool_annotations": "ToolAnnotations",
    "completions_capability": "ServerCapabilities properties completions",
    "resource_links": "ResourceLink",
    "structured_content": "CallToolResult properties structuredContent",
    "elicitation": "ElicitRequest",
    "rich_forms": "TitledMultiSelectEnumSchema",
    "optional_error_id": "JSONRPCErrorResponse",
}


@pytest.mark.parametrize("revision", revisions.ALL, ids=str)
def test_the_table_agrees_with_the_official_schema(revision):
    definitions = official(revision.name).definitions
    for column, sign in SIGNS.items():
        node = definitions
        for key in sign.split():
            node = node.get(key)
        assert getattr(revision, column) == (node is not None), column
    assert "result" in definitions[revision.result_envelope]["required"]
    assert "error" in definitions[revision.error_envelope]["required"]


def test_revisions_run_from_oldest_to_newest():
    assert tuple(map(str, revisions.ALL)) == REVISIONS
    assert revisions.span() == revisions.LEGACY + revisions.MODERN
    assert revisions.span(revisions.ALL[1], revisions.ALL[2]) == revisions.ALL[1:3]
