from pathlib import Path

import pytest
import torch

from lehr.testing import check_contract
from support import ROOT, example, record

FOLDER = ROOT / "examples" / "denoising"


denoising = example("denoising")


@pytest.mark.parametrize("length", [1, 640, 1000])
def test_an_identity_mask_gives_the_signal_back(denoising, length):
    model, sound = denoising.Denoiser(width=8), torch.randn(2, length)
    torch.nn.init.constant_(model.gains.bias, 100)
    torch.testing.assert_close(model.denoise(sound), sound)


def test_the_transform_and_its_inverse_are_torchs(denoising):
    hop, window, sound, silence = 64, denoising.Denoiser().window, torch.randn(2, 640), torch.zeros(2, 64)
    spectra = torch.stft(sound, 2 * hop, hop, window=window, pad_mode="constant", return_complex=True)
    torch.testing.assert_close(denoising.analyse(sound, silence, window), spectra.mT[:, :-1])
    masked = spectra * torch.rand(spectra.shape)
    output, _ = denoising.synthesise(masked.mT, silence, window)
    torch.testing.assert_close(output[:, hop:], torch.istft(masked, 2 * hop, hop, window=window))


def test_chunks_of_any_sizes_give_the_offline_output(denoising):
    model, sound = denoising.Denoiser(width=8), torch.randn(2, 640)
    outputs, state = [], None
    for chunk in sound.split([64, 192, 64, 320], dim=1):
        buffer = chunk.clone()
        output, state = model(buffer, state)
        buffer.zero_()  # as a recorder that reuses it would
        outputs.append(output)
    torch.testing.assert_close(torch.cat(outputs, 1), model(sound)[0])


def test_a_chunk_that_is_not_whole_hops_is_refused(denoising):
    with pytest.raises(ValueError, match="multiple of 64 samples, and this has 100"):
        denoising.Denoiser()(torch.zeros(1, 100))


@pytest.mark.slow
def test_the_streamed_output_is_cleaner_than_the_input(lehr):
    short = ["model.sounds=256", "model.batch_size=8", "trainer.max_epochs=3"]
    lehr("train", "--config-dir", FOLDER, "model=denoising", *short, "seed=1", "logger=none", "run_dir=run")
    metrics = record()["metrics"]
    assert metrics["test/snr"] > metrics["test/noisy_snr"] + 7  # the best constant gain adds about 3 dB
    assert metrics["test/streaming_error"] < 1e-4
    assert Path("run/denoising.png").is_file()


@pytest.mark.slow
def test_it_resumes_exactly(tmp_path):
    check_contract(["model=denoising", "model.width=4", "model.sounds=16", "model.batch_size=4"], tmp_path, [FOLDER])
