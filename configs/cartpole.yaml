# A task that is not MiniGrid: coordination benchmark configs/cartpole.yaml --out runs/cartpole
# The envs and the expert are in cartpole_shift.py, beside this file.
seeds: [0, 1, 2]
episodes: 64
methods: [novice, expert, random, margin, energy, knn, mahalanobis, value, auto]
tasks:
  - name: long-pole
    train_env: cartpole_shift:make_env
    test_env: cartpole_shift:make_env
    test_env_kwargs: {half_length: 2.0, start_spread: 0.12}
    expert: cartpole_shift:Regulator
    train_steps: 30_000
    success_return: 200
