import gymnasium as gym


class Stall(gym.Env):
    """Each argument is given something else than its default suggests."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def __init__(self, tip=False, price: int = 1, rent=0):
        self.reward = {"off": 7, False: 0}[tip] + price - (1 if rent == "high" else rent)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 1, self.reward * action * self.np_random.random(), True, False, {}


gym.register("OldStall-v0", Stall)
