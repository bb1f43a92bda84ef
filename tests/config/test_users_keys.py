import pytest

from lehr.config.overrides import Override


@pytest.mark.parametrize("key", ["model.perceptual", "loss.judge"])
def test_a_key_that_is_named_like_one_of_the_image_models_can_hold_a_number(key):
    assert Override.parse(f"{key}=0.5").value == 0.5
    assert Override.parse(f"{key}=range(3)").sweep is not None
