# Two shifts that auto was not developed on:
# coordination benchmark configs/held-out.yaml --out runs/held-out --workers 2
seeds: [0, 1, 2]
episodes: 256
validation: ["true", simulated]
methods: [novice, expert, random, max_logit, max_prob, margin, entropy, energy, auto]
tasks:
  - name: obstacles
    train_env: MiniGrid-Dynamic-Obstacles-Random-5x5-v0
    test_env: MiniGrid-Dynamic-Obstacles-8x8-v0
    train_steps: 150_000
  - name: acrobot
    train_env: acrobot_shift:make_env
    test_env: acrobot_shift:make_env
    test_env_kwargs: {lower_mass: 2.0, lower_centre: 0.8}
    expert: acrobot_shift:pump
    train_steps: 100_000
    costs: [0, 0.2, 0.4, 0.6, 0.8, 1.0]  # Returns are negative, so costs are given outright.
    success_return: -499
