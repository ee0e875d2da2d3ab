"""jobs.py NAME: a healthy job on a real library. It knows nothing of tcgd, and prints hashes of its results."""

import contextlib
import hashlib
import sys

JOBS = {}
TEXT = [
    "The river rose through the night, and by morning the lower fields were under water.",
    "She checked the figures twice.",
    "A debugger is only useful if you can believe what it says about your program.",
    "Rain.",
] * 4
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"vocab_size": 128, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = GROUPED | {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
TWO_STACKS = {"vocab_size": 128, "d_model": 32, "decoder_start_token_id": 0}
TRANSFORMERS = {
    "CausalLM": dict.fromkeys(
        ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "olmo2"), GROUPED
    )
    | dict.fromkeys(("gpt_neox", "phi", "phi3", "falcon", "bloom", "gpt2", "mamba"), SMALL)
    | {"mixtral": EXPERTS | {"num_local_experts": 4}, "qwen3_moe": EXPERTS | {"num_experts": 4}},
    "MaskedLM": dict.fromkeys(("bert", "roberta", "albert", "electra", "deberta-v2", "modernbert"), SMALL),
    "Seq2SeqLM": {
        "t5": TWO_STACKS | {"d_ff": 64, "d_kv": 8, "num_layers": 2, "num_heads": 4},
        "bart": TWO_STACKS | {"encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64},
    },
}
TIMM = (
    *("resnet18", "mobilenetv3_small_050", "efficientnet_b0", "convnext_atto", "regnetx_002", "densenet121"),
    *("vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "levit_128s", "mobilevit_xxs", "poolformer_s12"),
)


def job(function):
    JOBS[function.__name__] = function


def show(label, *tensors):
    import torch

    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(torch.as_tensor(tensor).detach().flatten().contiguous().view(torch.uint8).numpy())
    print(label, digest.hexdigest()[:16], file=sys.__stdout__, flush=True)


def train(label, model, loss_of):
    import torch

    optimizer = torch.optim.AdamW(model.train().parameters())
    for _ in range(2):
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()
    with torch.no_grad():
        model.eval()
        show(label, loss_of(), *model.state_dict().values())


@job
def trainer():
    import peft
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    data = [tokenizer(line) for line in TEXT]
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 4, "use_cpu": True}
    options |= {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2, "logging_steps": 1, "report_to": []}
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments("out", disable_tqdm=True, **options),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        data,
        data[:4],
    )
    trainer.train()
    show("trainer", trainer.evaluate()["eval_loss"], *peft.get_peft_model_state_dict(model).values())


@job
def lightning():
    import lightning
    import torch
    import torchmetrics
    from torch import nn

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder, self.head = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU()), nn.Linear(16, 4)
            # The last class never occurs, so some of these divide 0 by 0.
            kinds = torchmetrics.Accuracy, torchmetrics.F1Score, torchmetrics.AUROC, torchmetrics.AveragePrecision
            self.metrics = torchmetrics.MetricCollection([kind(task="multiclass", num_classes=4) for kind in kinds])
            self.extremes = torchmetrics.MetricCollection([torchmetrics.MinMetric(), torchmetrics.MaxMetric()])

        def training_step(self, batch, _):
            loss = nn.functional.cross_entropy(self.head(self.encoder(batch[0])), batch[1])
            self.log("loss", loss, on_epoch=True, prog_bar=True)
            self.extremes(loss.detach())
            return loss

        def validation_step(self, batch, _):
            self.log_dict(self.metrics(self.head(self.encoder(batch[0])), batch[1]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    data = torch.utils.data.TensorDataset(torch.randn(32, 8), torch.randint(3, (32,)))
    for fold, precision in enumerate(("32-true", "bf16-mixed")):
        task, trainer = Task(), lightning.Trainer(max_epochs=2, gradient_clip_val=1, precision=precision, logger=False)
        trainer.fit(
            task, torch.utils.data.DataLoader(data, 8, True, num_workers=1), torch.utils.data.DataLoader(data, 8)
        )
        show(f"fold {fold}", *trainer.callback_metrics.values(), *task.state_dict().values())


@job
def generate():
    import transformers

    ways = (
        {"do_sample": True, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2, "min_new_tokens": 4},
        {"num_beams": 3, "no_repeat_ngram_size": 2},
        {"num_beams": 2, "do_sample": True},
        {"cache_implementation": "static"},
    )
    for kind, name in ("CausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"), ("Seq2SeqLM", "google-t5/t5-small"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype="float32")
        for way in ways:
            prompts = tokenizer(TEXT[1::2][:2], padding=True, return_tensors="pt")
            result = model.generate(
                **prompts, **way, max_new_tokens=6, output_scores=True, return_dict_in_generate=True
            )
            show(f"{name} {way}", result.sequences, *result.scores)


@job
def diffusion():
    import diffusers
    import torch

    blocks = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 8}
    unet = diffusers.UNet2DModel(
        8, down_block_types=("DownBlock2D", "AttnDownBlock2D"), up_block_types=("AttnUpBlock2D", "UpBlock2D"), **blocks
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **blocks
    )
    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 2, "sample_size": 8}
    dit = diffusers.DiTTransformer2DModel(out_channels=4, **sizes)
    for name in "DDIM", "DPMSolverMultistep", "UniPCMultistep", "EulerAncestralDiscrete", "DEISMultistep":
        pipeline = diffusers.DiTPipeline(dit.eval(), vae.eval(), getattr(diffusers, f"{name}Scheduler")())
        show(name, pipeline([1, 2], num_inference_steps=4, output_type="np").images)
    show(
        "DDPM", diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())(num_inference_steps=4, output_type="np").images
    )
    images = torch.randn(2, 3, 8, 8)
    train("VAE", vae, lambda: vae(images, sample_posterior=True).sample.square().mean())


@job
def transformers():
    import torch
    import transformers

    tokens, mask = torch.randint(3, 128, (2, 12)), torch.ones(2, 12, dtype=torch.long)
    mask[1, 8:] = 0
    for kind, configurations in TRANSFORMERS.items():
        for name, sizes in configurations.items():
            configuration = transformers.AutoConfig.for_model(name, **sizes)
            model = getattr(transformers, f"AutoModelFor{kind}").from_config(configuration)
            train(name, model, lambda model=model: model(tokens, attention_mask=mask, labels=tokens).loss)


@job
def timm():
    import timm
    import torch

    for name in TIMM:
        model = timm.create_model(name, num_classes=10)
        images = torch.randn(2, 3, *[224 if model.default_cfg.get("fixed_input_size") else 64] * 2)
        train(name, model, lambda model=model, images=images: model(images).logsumexp(1).mean())


if __name__ == "__main__":
    import torch

    torch.manual_seed(0)
    with contextlib.redirect_stdout(sys.stderr):
        JOBS[sys.argv[1]]()
