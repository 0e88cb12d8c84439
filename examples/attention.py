"""A features extractor in which each robot attends to the others. Run it with `mtc run attention.yaml`."""

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class Attention(BaseFeaturesExtractor):
    def __init__(self, observation_space, row_size=6, width=16, head_count=2):
        robot_count = observation_space.shape[0] // row_size
        super().__init__(observation_space, features_dim=robot_count * width)
        self.embed = nn.Sequential(nn.Unflatten(1, (robot_count, row_size)), nn.Linear(row_size, width))
        self.encoder = nn.TransformerEncoderLayer(width, head_count, 2 * width, dropout=0.0, batch_first=True)

    def forward(self, observations):
        return self.encoder(self.embed(observations)).flatten(1)
