snapshots:
  - name: order_history
    relation: source('raw', 'orders')
    config: {unique_key: id, strategy: check, check_cols: [paid]}
