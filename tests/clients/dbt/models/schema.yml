sources:
  - name: raw
    schema: public
    tables:
      - name: orders
models:
  - name: revenue
    description: What each customer has paid
    columns:
      - name: name
        description: The customer's name
        data_tests: [unique, not_null]
