"""What recording PyTorch costs, as a multiple of the same work unobserved."""

import importlib.util
import statistics
import time
import warnings
from functools import partial

import torch
import transformers

import graphwidget as gw
from tests.recorders.pytorch.models import llama_70b

WARM_UP = 2  # an optimizer makes its state in the first step, so the second has a new graph


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def costs(model, work, rounds, *, alternate=True, **options):
    """Seconds for a plain step, then for the first and a typical recorded one over that.

    Plain and recorded steps take turns, to meet the same load on the machine. Training steps
    cannot: an update between recorded steps has every weight measured again.
    """
    work()
    plain, recorded = [seconds(work) for _ in range(2)], []
    with gw.record(model, **options) as run:

        def step():
            with run.step():
                work()

        for _ in range(WARM_UP + rounds):
            recorded.append(seconds(step))
            if alternate:
                plain.append(seconds(work))
    plain += [seconds(work) for _ in range(2)]
    assert not len(run.hits)
    typical = statistics.median(plain)
    return typical, recorded[0] / typical, statistics.median(recorded[WARM_UP:]) / typical


def torchlens_cost(model, x, plain):
    if importlib.util.find_spec("torchlens") is None:
        return "not installed"
    import torchlens

    with warnings.catch_warnings(action="ignore"):
        times = [seconds(lambda: torchlens.trace(model, x)) for _ in range(2)]
    return f"{min(times) / plain:.1f}x"


def meta_capture_seconds():
    with torch.device("meta"):
        model, tokens = llama_70b(), torch.zeros(1, 128, dtype=torch.long)
        return seconds(lambda: gw.capture(model, tokens))


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    tokens, image = torch.randint(50_000, (1, 128)), torch.randn(1, 3, 224, 224)
    optimizer = torch.optim.AdamW(gpt2.parameters(), lr=1e-5)

    def train():
        gpt2(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with torch.no_grad():
        text = costs(gpt2, partial(gpt2, tokens), 9)
        vision = costs(resnet, partial(resnet, image), 15)
        skipped = costs(resnet, partial(resnet, image), 41, every=1_000)
    gpt2.train()
    training = costs(gpt2, train, 3, alternate=False)
    watching = costs(gpt2, train, 3, alternate=False, watch="nan")
    gpt2.eval()
    meta = meta_capture_seconds()
    with torch.no_grad():  # last, because TorchLens leaves PyTorch's functions wrapped
        peers = torchlens_cost(gpt2, tokens, text[0]), torchlens_cost(resnet, image, vision[0])

    print("| Work | Plain | First step | Later steps | Target | TorchLens |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, (plain, first, later), target, peer in (
        ("GPT-2 forward, 1×128", text, 1.6, peers[0]),
        ("ResNet-50 forward, 1×3×224×224", vision, 2, peers[1]),
        ("GPT-2 AdamW step", training, 2.5, ""),
        ('GPT-2 AdamW step, `watch="nan"`', watching, 2.7, ""),
        ("ResNet-50 forward, skipped by `every`", skipped, 1.03, ""),
    ):
        start = "" if "skipped" in name else f"{first:.2f}x"  # step 0 is always recorded
        goal = f"{target}x, {'met' if later <= target else 'missed'}"
        print(f"| {name} | {plain * 1e3:.0f} ms | {start} | {later:.2f}x | {goal} | {peer} |")
    print(f"\nCapturing a 70B Llama on the meta device: {meta:.1f} s")


if __name__ == "__main__":
    main()
