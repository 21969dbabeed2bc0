"""TRL's trainers on a folder that `training.py` has prepared. Each is run as a process of its own."""

import json
import sys
import time
from pathlib import Path

import datasets
from transformers import AutoProcessor, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from rayground.geometry import Box, Size
from rayground.models.answer_format import Answer, AnswerFormat
from tests.benchmarks.reward import varied
from tests.benchmarks.workload import SAMPLED_TOKENS, SAMPLES

STEPS = 3


def rows_in(folder, stage):
    answer_format, size = AnswerFormat(), Size(1280, 720)
    for row in map(json.loads, (folder / "labels.jsonl").read_text().splitlines()):
        text = answer_format.write(Answer(Box(*row["box"]).centre, Box(*row["box"])), size, size)
        completion = {"completion": [{"role": "assistant", "content": [{"type": "text", "text": text}]}]}
        image = {"bytes": (folder / row["image"]).read_bytes(), "path": None}
        yield {
            "images": [image],
            "prompt": answer_format.messages(row["description"]),
            **(completion if stage == "sft" else {}),
        }


def main(folder, mode, batch_size, items_per_step):
    folder, batch_size, items_per_step = Path(folder), int(batch_size), int(items_per_step)
    model, stage = folder.parent / "model", mode.partition("-")[0]

    class Clock(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            with (folder / "steps.jsonl").open("a") as file:
                print(json.dumps({"time": time.time(), "items": items_per_step}), file=file)

    settings = {
        "output_dir": str(folder / "trl"),
        "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": items_per_step * (SAMPLES if stage == "grpo" else 1) // batch_size,
        "max_steps": STEPS,
        "gradient_checkpointing": False,
        "bf16": False,
        "use_cpu": True,
        "report_to": "none",
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    processor = AutoProcessor.from_pretrained(model)
    data = datasets.Dataset.from_list(list(rows_in(folder, stage))).cast_column(
        "images", datasets.List(datasets.Image())
    )
    shared = {"train_dataset": data, "processing_class": processor, "callbacks": [Clock()]}
    if stage == "sft":
        SFTTrainer(str(model), SFTConfig(**settings, max_length=None), **shared).train()
        return
    banned = sorted(processor.tokenizer.added_tokens_decoder)  # A sampled image placeholder would end the run.
    if mode == "grpo-vllm":
        settings |= {
            "use_vllm": True,
            "vllm_mode": "colocate",
            "vllm_gpu_memory_utilization": 0.1,
            "vllm_max_model_length": 4096,
        }
        settings["generation_kwargs"] = {"logit_bias": dict.fromkeys(banned, -100), "detokenize": False}
    else:
        settings["generation_kwargs"] = {"suppress_tokens": banned}

    def reward(completions, **_):
        return [varied(str(completion)) for completion in completions]

    GRPOTrainer(
        str(model),
        reward,
        GRPOConfig(**settings, num_generations=SAMPLES, max_completion_length=SAMPLED_TOKENS, beta=0),
        **shared,
    ).train()


if __name__ == "__main__":
    main(*sys.argv[1:])
