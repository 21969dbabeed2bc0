"""Small models of every family with random weights, and the stock transformers way of scoring with them."""

import json

import torch
from transformers import (
    AutoModelForImageTextToText,
    AutoProcessor,
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    Idefics3ImageProcessor,
    Idefics3Processor,
    Qwen2_5_VLConfig,
    Qwen2_5_VLForConditionalGeneration,
    Qwen2_5_VLProcessor,
    Qwen2Config,
    Qwen2ForCausalLM,
    Qwen2VLConfig,
    Qwen2VLForConditionalGeneration,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
    Qwen3VLMoeConfig,
    Qwen3VLMoeForConditionalGeneration,
    SiglipImageProcessor,
    SiglipVisionConfig,
    SiglipVisionModel,
)

from rayground import images
from rayground.data import generated
from rayground.models import tiny
from rayground.models.answer_format import Answer, AnswerFormat

FAMILIES = ["qwen3", "qwen2.5", "smolvlm"]
FORMAT = AnswerFormat(instructions="Find things. {schema}", min_pixels=32 * 32, max_pixels=128 * 128)
PIECES = r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s+"  # how Qwen cuts text: every digit is a token
TEXT = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [6, 5, 5]},
}
VISION = {"depth": 2, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2}


def chat_template(image, end):
    return (
        "{% for message in messages %}{{ message.role }}:{% for part in message.content %}"
        f"{{{{ ' ' + part.text if part.type == 'text' else '{image}' }}}}{{% endfor %}}{{{{ '{end}\\n' }}}}{{% endfor %}}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )


QWEN_TEMPLATE = chat_template("<|vision_start|><|image_pad|><|vision_end|>", "<|im_end|>")


def build(family, folder):
    answer = json.dumps({"coordinate": [1, 2], "bbox_2d": [1, 2, 3, 4]})
    texts = [*generated.descriptions(), answer, f" {answer}", FORMAT.request, "system: user: assistant:"]
    tokenizer = tiny.train_tokenizer(texts, PIECES, 512)
    torch.manual_seed(0)
    builders = {
        "qwen3": _qwen3,
        "qwen2.5": _qwen25,
        "smolvlm": _smolvlm,
        "siglip": _siglip,
        "decoder": _decoder,
        "qwen2": _qwen2,
        "qwen3-moe": _qwen3_moe,
    }
    builders[family](folder, tokenizer)
    FORMAT.save(folder)
    return folder


def _qwen3(folder, tokenizer):
    vision = {**VISION, "patch_size": 16, "num_position_embeddings": 64, "deepstack_visual_indexes": [0, 1]}
    tiny.build_qwen3(folder, tokenizer, {**TEXT, "num_hidden_layers": 3, "head_dim": 32}, vision, FORMAT, 0)
    (folder / "chat_template.jinja").write_text(QWEN_TEMPLATE)


def _qwen25(folder, tokenizer):
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{role}_token_id": tokenizer.vocab[f"<|{name}|>"] for role, name in names.items()}
    # Tied embeddings and a vocabulary larger than the tokenizer's, as the real models have.
    text = {**TEXT, "vocab_size": len(tokenizer) + 9, "initializer_range": 0.1, "bos_token_id": 0, "eos_token_id": 1}
    vision = {
        **VISION,
        "out_hidden_size": 64,
        "window_size": 56,
        "fullatt_block_indexes": [1],
        "initializer_range": 0.1,
    }
    config = Qwen2_5_VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=True, **ids)
    Qwen2_5_VLForConditionalGeneration(config).save_pretrained(folder)
    Qwen2_5_VLProcessor(Qwen2VLImageProcessor(), tokenizer, Qwen2VLVideoProcessor(), QWEN_TEMPLATE).save_pretrained(
        folder
    )


def _qwen2(folder, tokenizer):
    _qwen25(folder, tokenizer)
    fields = json.loads((folder / "config.json").read_text())
    text = {key: value for key, value in fields["text_config"].items() if key != "model_type"}
    vision = {"depth": 2, "embed_dim": 64, "hidden_size": 64, "num_heads": 2, "mlp_ratio": 1, "initializer_range": 0.1}
    ids = {key: value for key, value in fields.items() if key.endswith("token_id")}
    Qwen2VLForConditionalGeneration(Qwen2VLConfig(text_config=text, vision_config=vision, **ids)).save_pretrained(
        folder
    )


def _qwen3_moe(folder, tokenizer):
    _qwen3(folder, tokenizer)
    build_experts(folder, 24)


def build_experts(folder, expert_width):
    """Replaces a Qwen3-VL's weights by a mixture of experts, saved in the layout that transformers has in memory."""
    fields = json.loads((folder / "config.json").read_text())
    text, vision = (
        {key: value for key, value in fields[part].items() if key != "model_type"}
        for part in ("text_config", "vision_config")
    )
    text |= {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": expert_width,
        "initializer_range": 0.1,
    }
    text["norm_topk_prob"] = True  # Published configs have it, and vLLM reads it.
    ids = {key: value for key, value in fields.items() if key.endswith("token_id")}
    config = Qwen3VLMoeConfig(text_config=text, vision_config=vision, **ids)
    Qwen3VLMoeForConditionalGeneration(config).save_pretrained(folder)


def _smolvlm(folder, tokenizer):
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer.add_tokens(["<global-img>", *tiles], special_tokens=True)
    pictures = Idefics3ImageProcessor(max_image_size={"longest_edge": 64})
    processor = Idefics3Processor(pictures, tokenizer, 4, chat_template("<image>", "<end_of_utterance>"))
    text = {**TEXT, "model_type": "llama", "vocab_size": len(tokenizer), "initializer_range": 0.1, "pad_token_id": 0}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1000.0}
    vision = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = Idefics3Config(
        text_config=text,
        vision_config={**vision, "image_size": 64, "patch_size": 16, "initializer_range": 0.1},
        image_token_id=processor.image_token_id,
        scale_factor=2,
        pad_token_id=0,
    )
    Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def _siglip(folder, tokenizer):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    SiglipVisionModel(SiglipVisionConfig(**sizes, image_size=70, patch_size=16)).save_pretrained(folder)
    SiglipImageProcessor().save_pretrained(folder)


def _decoder(folder, tokenizer):
    text = {**TEXT, "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}, "initializer_range": 0.1}
    Qwen2ForCausalLM(Qwen2Config(**text, vocab_size=len(tokenizer), tie_word_embeddings=True)).save_pretrained(folder)
    tokenizer.chat_template = (
        "{% for message in messages %}{{ message.role + ': ' + message.content + '<|im_end|>\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    tokenizer.save_pretrained(folder)


class Stock:
    """One padded row for each answer, through the stock processor and the stock model."""

    def __init__(self, codec, dtype=torch.float32, device="cpu"):
        self.format, self.codec = codec.format, codec
        self.processor = AutoProcessor.from_pretrained(codec.folder)
        self.options = codec.family.image_options
        self.model = AutoModelForImageTextToText.from_pretrained(codec.folder, dtype=dtype).to(device)

    def label_tokens(self, record, item):
        text = self.format.write(Answer(item.point, item.box), record.size, self.codec.family.seen_size(record.size))
        chat = self.format.messages(item.description)
        reply = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        whole = self.processor.apply_chat_template([*chat, reply]).removesuffix("\n")
        asked = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        return self.processor.tokenizer.encode(whole.removeprefix(asked), add_special_tokens=False)

    def logprobs(self, rows, temperature=None):
        """`rows` are (record, description, answer tokens, any crop). Returns each row's answer log-probabilities."""
        texts = [
            self.processor.apply_chat_template(self.format.messages(row[1]), add_generation_prompt=True) for row in rows
        ]
        pictures = [[images.decode(row[0].image), *row[3:]] for row in rows]
        inputs = self.processor(
            text=texts, images=pictures, padding=True, padding_side="right", return_tensors="pt", **self.options
        )
        starts, room = inputs["attention_mask"].sum(1).tolist(), max(len(row[2]) for row in rows)
        for name in {"input_ids", "attention_mask", "mm_token_type_ids"} & inputs.keys():
            inputs[name] = torch.nn.functional.pad(inputs[name], (0, room))
        for index, (start, (_, _, answer, *_)) in enumerate(zip(starts, rows, strict=True)):
            inputs["input_ids"][index, start : start + len(answer)] = torch.tensor(answer)
            inputs["attention_mask"][index, start : start + len(answer)] = 1
        first = min(starts) - 1
        logits = self.model(
            **inputs.to(self.model.device), logits_to_keep=inputs["input_ids"].shape[1] - first
        ).logits.float()
        if temperature:
            banned = torch.tensor(self.codec.banned_tokens, device=logits.device)
            logits = (logits / temperature).index_fill(-1, banned, -torch.inf)
        logprobs = logits.log_softmax(-1)
        return [
            logprobs[index, range(start - 1 - first, start - 1 - first + len(answer)), answer]
            for index, (start, (_, _, answer, *_)) in enumerate(zip(starts, rows, strict=True))
        ]


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}


def relative_gap(ours, theirs):
    """Over all tensors of two dictionaries together."""
    assert ours.keys() == theirs.keys()
    difference = sum((ours[name].double() - theirs[name].double()).square().sum() for name in theirs)
    return float((difference / sum(tensor.double().square().sum() for tensor in theirs.values())).sqrt())
