# Two shifts that were fixed before the learned rules were written, and run after they were final:
# coordination benchmark configs/held-out.yaml --out runs/held-out --workers 2
seeds: [0, 1, 2]
episodes: 128
validation: ["true", simulated]
share_tuning: true
methods:
  - novice
  - expert
  - ceiling
  - auto
  - {label: auto-1000, score: auto, max_expert_calls: 1000, validation: true}
  - {label: teach-1000, score: teach, max_expert_calls: 1000, validation: true}
  - {score: learning, validation: true}
  - {score: random, validation: true}
  - {score: max_prob, validation: true}
  - {score: wait, validation: true}
tasks:
  - name: four-rooms
    train_env: MiniGrid-Empty-Random-6x6-v0
    test_env: MiniGrid-FourRooms-v0
    train_steps: 40_000
  - name: weak-car
    train_env: control_shifts:mountain_car
    train_env_kwargs: {force: 0.002, anywhere: true}
    test_env: control_shifts:mountain_car
    test_env_kwargs: {force: 0.0008}
    expert: control_shifts:rock
    train_steps: 60_000
    hyperparameters: {n_steps: 128, batch_size: 256, n_epochs: 6, learning_rate: 0.002, gamma: 0.98}
