import torch

from clonespot.models.layers import ConvBlock


def test_folded_normalization_follows_further_training():
    torch.manual_seed(0)
    block, inputs = ConvBlock(3, 8, stride=2), torch.randn(4, 3, 16, 16)

    for shift in (1, 5):
        block.train()(inputs + shift)  # updates the running statistics
        expected = block.eval()(inputs)
        with torch.inference_mode():
            torch.testing.assert_close(block(inputs), expected)
