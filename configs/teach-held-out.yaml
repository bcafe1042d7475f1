# Two shifts that were fixed before the apprentice was written, and run after it was final:
# coordination benchmark configs/teach-held-out.yaml --out runs/teach-held-out --workers 2
seeds: [0, 1, 2]
episodes: 256
validation: "true"
methods:
  - novice
  - expert
  - {label: auto-5000, score: auto, max_expert_calls: 5000}
  - {label: teach-5000, score: teach, max_expert_calls: 5000}
  - {label: dagger-5000, score: dagger, max_expert_calls: 5000}
  - learning
  - apprentice
hyperparameters: {n_steps: 128, batch_size: 256, n_epochs: 6, learning_rate: 0.002, gamma: 0.9}
tasks:
  # Box actions.
  - name: twisted-puck
    train_env: teaching_shifts:Puck
    test_env: teaching_shifts:Puck
    test_env_kwargs: {twist: 1.0, whirl: 0.5}
    expert: teaching_shifts:Docker
    train_steps: 40_000
  # The expert sees more than the novice.
  - name: moved-reefs
    train_env: teaching_shifts:Reefs
    test_env: teaching_shifts:Reefs
    test_env_kwargs: {storm: true}
    expert: teaching_shifts:Pilot
    train_steps: 40_000
