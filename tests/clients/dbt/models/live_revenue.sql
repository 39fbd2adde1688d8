{{ config(materialized='materialized_view', indexes=[{'columns': ['customer']}]) }}

select customer, sum(amount) as amount from {{ ref('paid_orders') }} group by customer
