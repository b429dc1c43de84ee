"""Built-in plants. Importing this package registers them with Gymnasium."""

import gymnasium

gymnasium.register(
    "emulant/CartPoleSwingUp-v0", "emulant.problems.cart_pole:CartPoleSwingUp", max_episode_steps=60
)
gymnasium.register("emulant/Arm-v0", "emulant.problems.arm:Arm", max_episode_steps=50)
gymnasium.register("emulant/Levitation-v0", "emulant.problems.levitation:Levitation", max_episode_steps=100)
