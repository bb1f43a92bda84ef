"""The project's own script. Nothing in it knows of Lehr."""

import os
import sys
from pathlib import Path
from typing import Any

import hydra
import lightning
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

ROOT = str(Path(__file__).absolute().parents[1])
os.environ["PROJECT_ROOT"] = ROOT
sys.path.insert(0, ROOT)


def parts(section: DictConfig | None) -> list[Any]:
    return [instantiate(part) for part in (section or {}).values() if part and "_target_" in part]


@hydra.main(version_base="1.3", config_path="../configs", config_name="train")
def main(config: DictConfig) -> float | None:
    if config.seed is not None:
        lightning.seed_everything(config.seed, workers=True)
    if config.extras.print_config:
        print(OmegaConf.to_yaml(config))
    data, model = instantiate(config.data), instantiate(config.model)
    trainer = instantiate(config.trainer, callbacks=parts(config.callbacks), logger=parts(config.logger))
    for logger in trainer.loggers:
        logger.log_hyperparams({key: config[key] for key in ("model", "data", "trainer", "tags", "seed")})
    if config.train:
        trainer.fit(model, data, ckpt_path=config.ckpt_path, weights_only=False)
    metrics = dict(trainer.callback_metrics)
    if config.test:
        trainer.test(model, data, ckpt_path=trainer.checkpoint_callback.best_model_path or None, weights_only=False)
    return metrics[config.optimized_metric].item() if config.get("optimized_metric") else None


if __name__ == "__main__":
    main()
