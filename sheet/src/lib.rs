//! Reads tables from CSV and XLSX files as people save them.
