"""A training command for `fleet advisors cycle`: DPO with TRL, and then a file for llama.cpp.

It goes on from the weights of the student's last cycle, or else from --base.
"""

import argparse
import os
import urllib.request
from pathlib import Path

import to_gguf
import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--models", type=Path, default="models", help="llama-server's --models-dir")
parser.add_argument("--server", default="http://127.0.0.1:8080")
parser.add_argument("--steps", type=int, default=30, help="of two pairs each")
options = parser.parse_args()
if "FLEET_PAIRS" not in os.environ:
    parser.error("run it as: fleet advisors cycle ADVISOR -- python train.py")

earlier = options.models / f"{os.environ['FLEET_MODEL']}.weights"
source = str(earlier) if earlier.is_dir() else options.base
model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(source)
settings = DPOConfig(
    output_dir=os.environ["FLEET_OUTPUT"],
    max_steps=options.steps,
    per_device_train_batch_size=1,
    gradient_accumulation_steps=2,
    learning_rate=1e-5,
    max_length=2048,  # The answer comes last, and must not be cut off.
    gradient_checkpointing=False,
    bf16=False,
    use_cpu=not torch.cuda.is_available(),
    logging_steps=5,
    save_strategy="no",
    report_to="none",
)
pairs = load_dataset("json", data_files=os.environ["FLEET_PAIRS"], split="train")
reference = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
DPOTrainer(model, reference, settings, train_dataset=pairs, processing_class=tokenizer).train()

name = os.environ["FLEET_NEW_MODEL"]
for part in model, tokenizer:
    part.save_pretrained(options.models / f"{name}.weights")
to_gguf.write(model.cpu(), tokenizer, options.models / f"{name}.gguf")
urllib.request.urlopen(f"{options.server}/models?reload=1").close()
