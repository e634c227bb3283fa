import pytest

from mcp_sub_server.protocol import oauth

BOTH = {"scope": "a b", "error": "x"}


@pytest.mark.parametrize(
    ("header", "parameters"),
    [
        ('Bearer scope="a b", error="x"', BOTH),
        ('bearer   SCOPE = "a b" ,, Error=x', BOTH),
        ('Bearer scope="a b" error="x"', BOTH),
        ('Basic realm="r", scope="no", Bearer scope="a b",error=x, DPoP algs="y", scope=z', BOTH),
        ('Negotiate YWJj==, Bearer scope="a\\ b", error="x"', BOTH),
        ('Basic realm="x, Bearer scope=\\"no\\""', None),
        ("Negotiate Bearer", None),
        ('Bearer realm="scope=\\"no\\", y", xscope=1', {"realm": 'scope="no", y', "xscope": "1"}),
        (
            "Bearer resource_metadata=https://a/b?c=d, x=1",
            {"resource_metadata": "https://a/b?c=d", "x": "1"},
        ),
        ('Bearer scope=""', {"scope": ""}),
        ("Basic, Bearer", {}),
        ("", None),
    ],
)
def test_challenges(header, parameters):
    assert oauth.bearer_challenge(header) == parameters


def test_a_challenge_is_read_as_it_was_written():
    text = 'a "b" \\ c, d'
    assert oauth.bearer_challenge(oauth.format_challenge(x=text, y="")) == {"x": text}


def test_s256_on_the_example_of_rfc_7636():
    challenge = oauth.s256("dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk")
    assert challenge == "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"


def test_the_order_of_the_metadata():
    assert oauth.server_metadata_urls("https://a.test/t/") == (
        "https://a.test/.well-known/oauth-authorization-server/t",
        "https://a.test/.well-known/openid-configuration/t",
        "https://a.test/t/.well-known/openid-configuration",
    )
    assert len(oauth.server_metadata_urls("https://a.test")) == 2
    root = "https://a.test/.well-known/oauth-protected-resource"
    urls = oauth.resource_metadata_urls("https://a.test/m/?q=1")
    assert urls == (f"{root}/m/?q=1", f"{root}/m/", f"{root}/m", root)


def test_which_resources_name_a_server():
    right = [
        "https://a.test/v1/mcp",
        "HTTPS://A.test:443/v1/mcp/",
        "https://a.test",
        "https://a.test/v1",
    ]
    wrong = ["https://a.test/v", "http://a.test/v1/mcp", "https://a.test:1", "https://a.test#f"]
    wrong += ["https://a.test/v1/mcp/x", "https://u@a.test", "https://a.test?x", "a.test", None]
    assert [each for each in right + wrong if oauth.covers(each, "https://a.test/v1/mcp")] == right


def test_which_redirects_lead_to_no_web_site():
    right = ["http://localhost:1/a", "http://[::1]/", "cursor://app/back", "com.example.app:/back"]
    wrong = ["https://a.test/", "http://127.0.0.1.a.test/", "http://127.0.0.1@a.test/", "//a.test"]
    wrong += ["http://a.test\\@127.0.0.1/", "JavaScript:1", "data:,x", "http://localhost/#f", "/x"]
    wrong += ["microsoft-edge:https://a.test", "x-safari-https://a.test", "app:/\r\nA: b", "http:a"]
    assert list(filter(oauth.is_native_redirect, right + wrong)) == right
