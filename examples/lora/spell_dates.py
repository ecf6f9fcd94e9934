"""An ordinary TRL script. A LoRA adapter teaches a small language model a form of answer."""

import argparse
import calendar
import datetime

from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer


def example(days: int) -> dict[str, str]:
    day = datetime.date(2020, 1, 1) + datetime.timedelta(days)
    return {
        "prompt": f"Spell out {day}:",
        "completion": f" {calendar.month_name[day.month]} {day.day}, {day.year}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    trainer = SFTTrainer(
        args.model,
        SFTConfig(
            "adapter",
            max_steps=args.steps,
            learning_rate=2e-3,
            logging_steps=10,
            bf16=False,
            gradient_checkpointing=False,
            disable_tqdm=True,
        ),
        train_dataset=Dataset.from_list([example(days) for days in range(2000)]),
        peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
