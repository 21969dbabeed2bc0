"""The packed step and the built-in engine on one GPU, with a full-size Qwen3-VL-2B of random weights.

    python -m tests.benchmarks.full_size FOLDER_WITH_THE_MODELS_CONFIG_AND_TOKENIZER

It needs only torch and transformers. Steps use plain fused AdamW in bf16, without DeepSpeed.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from rayground import images
from rayground.engines.base import Request, Sampling
from rayground.engines.torch_engine import TorchEngine
from rayground.models.answer_format import AnswerFormat
from rayground.models.codec import Codec
from rayground.models.packing import Example, pack
from rayground.models.policy import Policy
from rayground.training.losses import GrpoLoss, SftLoss
from tests.benchmarks.workload import ITEMS, slides
from tests.support.models import Stock, gradients, relative_gap

SAMPLING = Sampling(temperature=1.0, samples=4, max_tokens=44)


def seconds(function, repeats=3):
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        started = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def packed_backward(policy, examples, loss, budget):
    tokens = sum(len(example.answer) for example in examples)
    for batch in pack(examples, budget):
        (loss(policy, batch)["loss"] / tokens).backward()


def flat_backward(stock, record, batch_size):
    rows = [(record, item.description, stock.label_tokens(record, item)) for item in record.items]
    for start in range(0, len(rows), batch_size):
        logprobs = torch.cat(stock.logprobs(rows[start : start + batch_size]))
        (-logprobs.sum() / sum(len(row[2]) for row in rows)).backward()


def parity(codec, policy, record):
    exact, rounded = Stock(codec, torch.float32, "cuda"), Stock(codec, torch.bfloat16, "cuda")
    flat_backward(exact, record, 2)
    flat_backward(rounded, record, 7)
    packed_backward(policy, codec.examples(record), SftLoss(), 8192)
    print(
        f"bf16 gradient against flat fp32, packed: {relative_gap(gradients(policy.model), gradients(exact.model)):.2e}"
    )
    print(
        f"bf16 gradient against flat fp32, flat:   {relative_gap(gradients(rounded.model), gradients(exact.model)):.2e}"
    )
    policy.zero_grad()
    del exact
    rate = ITEMS / seconds(lambda: flat_backward(rounded, record, 7))
    print(f"flat stock forward and backward, with its processor: {rate:.1f} items/s")


def main(source):
    folder = Path(shutil.copytree(source, Path(tempfile.mkdtemp(), "model"), copy_function=shutil.copyfile))
    with torch.device("cuda"):
        AutoModelForImageTextToText.from_config(
            AutoConfig.from_pretrained(folder), dtype=torch.bfloat16
        ).save_pretrained(folder)
    codec, records = Codec(folder, AnswerFormat()), list(slides(16))
    policy = Policy(codec, "bf16")
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    parity(codec, policy, records[0])
    optimizer = torch.optim.AdamW(policy.parameters(), lr=0.0, fused=True)

    def step(examples, loss, budget):
        packed_backward(policy, examples, loss, budget)
        optimizer.step()
        optimizer.zero_grad()

    def timed_steps(name, examples, loss, items):
        for budget in (4096, 8192, 16384):
            torch.cuda.reset_peak_memory_stats()
            rate = items / seconds(lambda budget=budget: step(examples, loss, budget))
            print(
                f"{name}, token budget {budget}: {rate:.1f} items/s, peak {torch.cuda.max_memory_allocated() / 2**30:.0f} GB"
            )

    timed_steps(
        "packed SFT step",
        [example for record in records[:8] for example in codec.examples(record)],
        SftLoss(),
        8 * ITEMS,
    )

    engine = TorchEngine(policy)
    requests = [
        Request(record.image, [item.description for item in record.items], seed) for seed, record in enumerate(records)
    ]
    for count in (1, 8, 16):
        taken = seconds(lambda count=count: engine.generate(requests[:count], SAMPLING), 2)
        print(
            f"engine, {count} slides x {ITEMS} prompts x 4 samples x 44 tokens: {taken:.2f} s, {count * ITEMS / taken:.1f} prompts/s"
        )

    examples = []
    for record, groups in zip(records, engine.generate(requests[:8], SAMPLING), strict=False):
        image = codec.family.encode(images.decode(record.image))
        for item, group in zip(record.items, groups, strict=True):
            prompt = codec.prompt(image, item.description)
            examples += [Example(prompt, each.tokens, index - 1.5, each.logprobs) for index, each in enumerate(group)]
    loss = GrpoLoss(SAMPLING.temperature, 0.2)
    with torch.no_grad():
        gap = sum(loss(policy, batch)["logprob_gap"].item() for batch in pack(examples, 8192))
    print(f"mean log-probability gap, engine to trainer: {gap / sum(len(example.answer) for example in examples):.2e}")
    timed_steps("packed GRPO update", examples, loss, 8 * ITEMS)


if __name__ == "__main__":
    main(sys.argv[1])
