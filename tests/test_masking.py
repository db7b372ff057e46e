"""Credentials are taken out of a job's text, and what a diagnosis needs stays in."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flightrec.evidence._masking import credentials_in, mask, masked_end, masked_start

SECRET = "Zq8vK2mXw4Rt7YbN3cLp9dHs"

LEAKS = [
    "postgresql://trainer:{}@db01:5432/runs",
    "redis://:{}@cache:6379/0",
    "https://ci:p@ss/{}@git.example.org/a.git",
    "git clone https://{}@git.example.org/a/b.git",
    "https://b.example.org/s.tar?X-Amz-Date=20260101&X-Amz-Signature={}&part=1",
    "https://b.example.org/s.tar?X-Amz-Credential={}%2F2026&X-Amz-Security-Token={}",
    "https://a.example.org/c/b?sv=2024&sig={}%3D",
    "https://api.example.org/v1/models?key={}",
    "https://api.example.org/v1?access_token={}",
    "python up.py --token {} --out /data",
    "python up.py --hf-token={}",
    "Command '['up', '--api_key', '{}', '--n', '3']' returned non-zero exit status 1.",
    'load("gpt2", token="{}")',
    "Client(api_key='{}', base_url=url)",
    'os.environ["WANDB_API_KEY"] = "{}"',
    'token = os.environ.get("HF_TOKEN", "{}")',
    'password: str = "{}"',
    '{{"aws_secret_access_key": "{}", "region": "x"}}',
    r'b"{{\"client_secret\": \"{}\"}}"',
    "export HF_TOKEN={}",
    "DB_PASSWORD={} python train.py",
    "host=db01 user=me password={} dbname=runs",
    "AccountName=a;AccountKey={}==;EndpointSuffix=core",
    "api_key: {}",
    "X-Api-Key: {}",
    "Authorization: Bearer {}",
    'headers={{"Authorization": "Basic {}"}}',
    "Cookie: session={}",
    'get(url, auth=("me", "{}"))',
    'wandb.login(key="{}")',
    "wandb login {}",
    "curl -sS -u me:{} https://h.example.org",
    "Invalid token {} for this repository",
    "Incorrect API key provided: {}.",
    "KeyError: 'hf_{}'",
    "rejected sk-proj-{}",
    "rejected ghp_{}",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.{}",
    "post to https://hooks.slack.com/services/T00/B00/{} failed",
    "-----BEGIN RSA PRIVATE KEY-----\nMIIE{}\n-----END RSA PRIVATE KEY-----",
    'token="{}',
]
NEEDED = [
    "Connection closed by peer [10.1.2.3]:29500",
    "GET http://reward-7.cluster:8000/score?model=7b&n=4 timed out",
    "http://node01:8000/users/@me",
    "ssh://git@git.example.org:22/a/b.git",
    "/home/ada/.cache/huggingface/hub/models--gpt2/snapshots/607a30d783dfa663caf39e06633721c8d4cfcd7e/config.json",
    "sha256 mismatch: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "cache key=9f86d081884c7d659a2feaa0c55ad015 is missing",
    "mat1 and mat2 shapes cannot be multiplied (4096x1024 and 2048x50257)",
    "hf_hub_download(repo, name, token=token)",
    "login(token=args.hf_token)",
    'connect(password=os.environ["DB_PASSWORD"])',
    'headers = {"Authorization": f"Bearer {token}"}',
    "token = next(stream)",
    "token = logits.argmax(-1)",
    'tokenizer.pad_token = "PAD"',
    'add_special_tokens({"eos_token": "<|endoftext|>"})',
    "max_tokens=4096, num_tokens: 123456789, token=None, use_auth_token=True",
    "--max-tokens 512 --tokenizer gpt2 --token-file /run/secrets/hf",
    "SyntaxError: unexpected token: foo",
    "Invalid token: expected a number",
    "store->get('0') got error: wait timeout after 600000ms, keys: /default_pg/0//cuda//0",
    "PWD=/home/ada/run",
    "task-0123456789012345678901234",
]


@pytest.mark.parametrize("template", LEAKS)
def test_a_credential_is_masked(template):
    masked = mask(template.format(SECRET, SECRET))

    assert SECRET not in masked
    assert "***" in masked
    assert mask(masked) == masked


@pytest.mark.parametrize("text", NEEDED)
def test_what_a_diagnosis_needs_stays(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://me:hunter2@db01:5432/runs", "postgresql://me:***@db01:5432/runs"),
        ("https://h/s.tar?sig=abc&part=1 failed", "https://h/s.tar?sig=***&part=1 failed"),
        ("password=hunter host=db01", "password=*** host=db01"),
        ('f(password="correct horse", port=5)', 'f(password="***", port=5)'),
        ("mysql --password 1234 --port 3306", "mysql --password *** --port 3306"),
    ],
)
def test_only_the_credential_goes(text, expected):
    assert mask(text) == expected


@given(st.integers(1, 80))
def test_no_cut_leaves_a_part_of_a_credential(length):
    text = f"cannot reach https://me:{SECRET}@db01/runs"

    for cut in (masked_start(text, length), masked_end(text, length)):
        assert SECRET[:3] not in cut
        assert SECRET[-3:] not in cut


def test_the_values_of_variables_and_options_are_known_by_their_names():
    environment = {
        "HF_TOKEN": "first-secret",
        "HF_TOKEN_PATH": "not-a-secret",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/keys/a.json",
        "EOS_TOKEN": "end-of-text",
        "DB_PASSWORD": "short",
        "PWD": "/training",
    }
    command = ["python", "train.py", "--api-key", "second-secret", "hub.token=third-secret", "--name", "a-long-name"]

    assert credentials_in(environment, command) == {"first-secret", "second-secret", "third-secret"}
