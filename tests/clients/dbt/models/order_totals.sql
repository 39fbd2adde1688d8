{{ config(materialized='incremental', incremental_strategy='merge', unique_key='customer') }}

select customer, sum(amount) as amount from {{ ref('paid_orders') }} group by customer
