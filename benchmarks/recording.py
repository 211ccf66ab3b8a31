"""What recording PyTorch costs, as a multiple of the same work unobserved.

Arguments choose rows by a word.
"""

import importlib.util
import multiprocessing
import random
import statistics
import sys
import time
import warnings
from functools import partial

import torch
import transformers

import graphwidget as gw
from tests.recorders.pytorch.models import llama_70b

WARM_UP = 3  # an optimizer makes its state in the first step, so the second has a new graph


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def gpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    return model, torch.randint(50_000, (1, 128))


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, torch.randn(1, 3, 224, 224)


def narrow_llama():
    """Small ops, as a fast GPU would make them."""
    config = transformers.LlamaConfig(
        vocab_size=500,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=6,
        num_attention_heads=4,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config), torch.randint(500, (2, 16))


def forward(model, x):
    return torch.no_grad()(partial(model, x))


def training(model, tokens):
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5)

    def step():
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def compiled_training(model, tokens):
    return training(torch.compile(model), tokens)


GUARDED = {"watch": "nan", "every": 1_000_000}
ROWS = [  # name, model, work, options, rounds, target
    ("GPT-2 forward, 1×128", gpt2, forward, {}, 9, 1.3),
    ("ResNet-50 forward, 1×3×224×224", resnet, forward, {}, 17, 1.5),
    ("Narrow Llama, AdamW step", narrow_llama, training, {}, 21, 7),
    ('Narrow Llama, AdamW step, `watch="nan"`', narrow_llama, training, {"watch": "nan"}, 11, None),
    ("GPT-2 AdamW step", gpt2, training, {}, 3, 2.5),
    ("GPT-2 AdamW step, guarded, eager", gpt2, training, GUARDED, 31, 1.05),
    ("GPT-2 AdamW step, guarded, compiled", gpt2, compiled_training, GUARDED, 31, 1.05),
    ("Narrow Llama, guarded, eager", narrow_llama, training, GUARDED, 151, 1.05),
    ("Narrow Llama, guarded, compiled", narrow_llama, compiled_training, GUARDED, 151, 1.05),
]


def costs(model, work, rounds, options):
    """Seconds for a plain step, then the first and a typical observed step over that.

    Steps run in fours, as ABBA, with A drawn. Both kinds then meet the same load on the machine,
    also one that drifts, or that slows every other step, as page faults do for GPT-2.
    """
    work()
    draws = random.Random(0)
    with gw.record(model, **options) as run:
        numbers = iter(range(1, 1_000_000))  # step 0 is never guarded

        def step():
            with run.step(next(numbers)):
                work()

        def timed(order):
            times = {step: [], work: []}
            for one in order:
                times[one].append(seconds(one))
            return statistics.mean(times[step]), statistics.mean(times[work])

        pairs = [timed([step, work]) for _ in range(WARM_UP)]  # Work before a mark is recorded.
        for _ in range(rounds):
            a, b = draws.sample([step, work], 2)
            pairs.append(timed([a, b, b, a]))
    assert run.why().checked and not run.why().found
    assert len(run.step_numbers) == (0 if "every" in options else WARM_UP + 2 * rounds)
    plain = statistics.median(plain for _, plain in pairs)
    return plain, pairs[0][0] / plain, statistics.median(a / b for a, b in pairs[WARM_UP:])


def torchlens_cost(model, x):
    import torchlens

    plain = min(seconds(forward(model, x)) for _ in range(3))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return min(seconds(lambda: torchlens.trace(model, x)) for _ in range(2)) / plain


def meta_capture_seconds():
    with torch.device("meta"):
        model, tokens = llama_70b(), torch.zeros(1, 128, dtype=torch.long)
        return seconds(lambda: gw.capture(model, tokens))


def launches():
    """Kernels and copies of a watched step over a plain one's, on the simulated accelerator."""
    from tests.recorders.pytorch import simulated_device as sim

    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to("sim")
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    x = torch.randn(2, 8, 32).to("sim")

    def count():
        sim.take_kernel_count(), sim.take_copy_count()
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return sim.take_kernel_count() + sim.take_copy_count()

    plain = [count() for _ in range(2)][-1]
    with gw.record(model, watch="nan"):
        watched = count()
    return (watched + sim.take_kernel_count() + sim.take_copy_count()) / plain


def chosen(name):
    return all(word in name for word in sys.argv[1:])


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    gw.capture(torch.mul, torch.ones(2**20), torch.ones(1))  # loads both fused passes
    print("| Work | Plain | First step | Later steps | Target |")
    print("| --- | --- | --- | --- | --- |")
    for name, build, work, options, rounds, target in ROWS:
        if chosen(name):
            model, x = build()
            plain, first, later = costs(model, work(model, x), rounds, options)
            start = "" if "every" in options else f"{first:.1f}x"
            goal = f"{target}x, {'met' if later <= target else 'missed'}" if target else ""
            print(
                f"| {name} | {plain * 1e3:.0f} ms | {start} | {later:.2f}x | {goal} |", flush=True
            )
    if chosen("meta"):
        print(f"\nCapturing a 70B Llama on the meta device: {meta_capture_seconds():.1f} s")
    if chosen("kernels"):
        # A device must be registered before the process's first backward pass.
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            print(
                f"\nKernels and copies in a watched step: {fresh.apply(launches):.1f}x, target 10x"
            )
    # This comes last, since TorchLens leaves PyTorch's functions wrapped.
    if chosen("TorchLens") and importlib.util.find_spec("torchlens"):
        for build in (gpt2, resnet):
            print(f"TorchLens, {build.__name__} forward: {torchlens_cost(*build()):.1f}x")


if __name__ == "__main__":
    main()
