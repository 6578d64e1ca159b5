"""Compare the converted model with the published one, token by token.

Needs the `local` extra, and torch and transformers, which loopbook itself does not use.
"""

import argparse
import json
import math
import statistics
import urllib.request
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from loopbook.models import local
from loopbook.models.local.weights import REPOSITORY

TEXT = """<|im_start|>user
Why did the nightly backup fail? Le disque était plein à 03:12, 磁盘已满.<|im_end|>
<|im_start|>assistant
The backup failed because the disk was full. When a disk runs out of space, the database can no longer write its log, \
and so it stops accepting changes. You can check how much space is left with this function:

```python
import shutil

def free_gigabytes(path: str) -> float:
    total, used, free = shutil.disk_usage(path)
    return free / 1_000_000_000
```

If the result is less than 10, delete the oldest backups first and then run the job again.
<tool_call>
{"name": "read_file", "arguments": {"path": "logs/backup.log"}}
</tool_call>"""


class Position(NamedTuple):
    """The next-token predictions of the two models at one position."""

    reference_probability: float  # of the reference's top token
    has_same_top_token: bool
    probability_difference: float  # for the reference's top token


def predict_with_reference(reference: str, token_ids: list[int]) -> list[tuple[float, int]]:
    """Return the probability and the id of the top token at each position."""
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(reference, dtype=torch.bfloat16)
        logits = model(torch.tensor([token_ids])).logits[0]
    probabilities, top_token_ids = logits.float().softmax(-1).max(-1)
    return list(zip(probabilities.tolist(), top_token_ids.tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", default=REPOSITORY, help="a hub repository or a directory")
    parser.add_argument("--gguf", default="", help="another conversion to compare, instead of the default")
    arguments = parser.parse_args()
    token_ids = AutoTokenizer.from_pretrained(arguments.reference)(TEXT).input_ids
    reference_predictions = predict_with_reference(arguments.reference, token_ids)
    url, api_key = local.start_server(arguments.gguf, 512)

    def post_json(path: str, **body: object) -> dict:
        headers = {"authorization": f"Bearer {api_key}"}
        request = urllib.request.Request(url.removesuffix("v1") + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    positions = []
    for prefix_length, (probability, top_token_id) in enumerate(reference_predictions, 1):
        response = post_json("completion", prompt=token_ids[:prefix_length], n_predict=1, n_probs=20, temperature=0)
        predictions = response.get("completion_probabilities")
        if not predictions:  # the token is only part of a character
            continue
        distribution = {entry["id"]: math.exp(entry["logprob"]) for entry in predictions[0]["top_logprobs"]}
        has_same_top_token = max(distribution, key=distribution.get) == top_token_id
        positions.append(
            Position(probability, has_same_top_token, abs(distribution.get(top_token_id, 0) - probability))
        )

    matches = [position.has_same_top_token for position in positions]
    confident_matches = [position.has_same_top_token for position in positions if position.reference_probability > 0.5]
    mean_difference = statistics.fmean(position.probability_difference for position in positions)
    print(f"the same {len(token_ids)} token ids: {post_json('tokenize', content=TEXT)['tokens'] == token_ids}")
    print(f"the same next token at {sum(matches)} of {len(matches)} positions")
    print(
        f"and at {sum(confident_matches)} of the {len(confident_matches)} where the reference's top token is over 50%"
    )
    print(f"mean difference in the probability of the reference's top token: {mean_difference:.3f}")


if __name__ == "__main__":
    main()
