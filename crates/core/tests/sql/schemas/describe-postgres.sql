select concat_ws(' ', table_name, column_name, data_type, character_maximum_length, is_nullable, column_default)
from information_schema.columns where table_schema = 'public'
union all
select indexdef from pg_indexes where schemaname = 'public'
union all
select concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid))
from pg_constraint where connamespace = 'public'::regnamespace and contype <> 'n'
union all
select concat('schema_history ', schema_version) from schema_history
union all
select concat('sync_schema_history ', schema_version) from sync_schema_history
