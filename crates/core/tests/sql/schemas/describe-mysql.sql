select concat_ws(' ', table_name, column_name, column_type, is_nullable, column_default, nullif(extra, ''))
from information_schema.columns where table_schema = database()
union all
select concat_ws(' ', table_name, index_name, if(non_unique, 'index', 'unique'),
  group_concat(concat(column_name, if(collation = 'D', ' desc', '')) order by seq_in_index))
from information_schema.statistics where table_schema = database() group by table_name, index_name, non_unique
union all
select concat_ws(' ', table_name, 'references', referenced_table_name, 'on delete', delete_rule)
from information_schema.referential_constraints where constraint_schema = database()
union all
select concat_ws(' ', constraint_name, 'checks', check_clause)
from information_schema.check_constraints where constraint_schema = database()
union all
select concat('schema_history ', schema_version) from schema_history
union all
select concat('sync_schema_history ', schema_version) from sync_schema_history
